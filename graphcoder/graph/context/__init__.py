"""What the model is sent: the system prompt, the request and its size, and reminders."""
