from .app.cli.app import script

script()
