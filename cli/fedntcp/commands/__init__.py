"""The commands. Each imports its work only when it runs, so that --help stays quick."""
