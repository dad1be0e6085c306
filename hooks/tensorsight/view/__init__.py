"""The layer view that VS Code, the notebook widget and the HTML report share. Its entry point is view.js."""
