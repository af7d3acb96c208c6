"""The `fedmedi` command: parsing and printing only. Imports wait until a command needs them."""
