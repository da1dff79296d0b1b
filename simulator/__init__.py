"""The world around a scheduler: the engine loop, the ledger, the network and the P/D proxy."""
