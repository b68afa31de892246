"""Files, settings, messages and errors: how anything is read, written and shown."""
