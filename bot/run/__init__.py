"""One run: its runner, the step loop, the model call, the tool call and the gate."""
