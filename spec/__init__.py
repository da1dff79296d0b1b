"""What must hold: scenarios, protocols, the oracle, the rules, features and invariants."""
