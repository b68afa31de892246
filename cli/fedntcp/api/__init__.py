"""The functions that `import fedntcp` offers."""
