"""What must hold: scenario and step types, the arithmetic rules and the invariant catalogue."""
