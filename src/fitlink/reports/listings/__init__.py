"""The text listings that GNU ld and lld also have: the map, cross references and --why-live."""
