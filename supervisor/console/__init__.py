"""The web console: one page (static/), its sign-in, and the live connection that carries everything else.

app.py answers HTTP, live.py serves one open page, and the other files each feed one of its views. Whatever a page
does is a call in the pipeline, with the roles of whoever signed in.
It may import `frontend` and the layers below.
"""
