"""`python -m formcast`"""

from formcast.cli import main

main()
