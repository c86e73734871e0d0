// Loaded into every Node process of the command.
