"""An HTTP server that speaks OpenAI's protocol, as a thin layer over `Generator` and `Task`.

A request passes through these files:

    app.py         finds the route, and checks the API key
    endpoint.py    holds it to the limits, and watches for the client to go away
    routes/        reads the body as a `Job`: prompts, a `Constraint` and options
    compiler.py    makes the constraint a `Grammar`, in another process
    service.py     starts a stream on the model's engine, beside all other requests
    routes/        writes the stream's chunks as one body, or as server-sent events
"""
