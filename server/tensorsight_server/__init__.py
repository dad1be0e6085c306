"""Static shapes, the language server and the commands. Never imports torch or the user's code."""
