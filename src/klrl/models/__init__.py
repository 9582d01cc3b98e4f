"""What is learned about a plant from its data, beginning with the reading of logs."""
