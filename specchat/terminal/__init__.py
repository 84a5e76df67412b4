"""What the user sees and types: the prompt, the streamed reply and the live panel."""
