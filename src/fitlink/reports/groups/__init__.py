"""A report's bytes by source file, folder, library, object, section, symbol or kind."""
