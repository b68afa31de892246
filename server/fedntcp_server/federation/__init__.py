"""Asking the sites: who has joined, how requests share rounds, and what comes back."""
