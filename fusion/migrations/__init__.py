"""Everything that knows an older format. The rest of the package sees only the current one."""
