"""An HTTP server that speaks OpenAI's protocol, as a thin layer over `Generator` and `Task`.

A request passes through these files:

    access.py      checks the API key or, with none, that no web page sent it
    app.py         finds the route
    endpoint.py    waits for its turn, holds it to the limits, and watches for the client to go away
    routes/        reads the body, as bodies/ describes it, into prompts, a type and options
    compiler.py    makes the type a `Grammar`, in another process
    service.py     starts a stream on the model's engine, beside all other requests
    task_chat.py   or, where the request names a saved task, has served_task.py answer it
    generation.py  adds the stream's chunks up, and says how each output ended
    routes/        writes them as one body, or as server-sent events
"""
