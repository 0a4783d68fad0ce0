"""The operator: job kinds, frameworks, planning and the shell that carries plans out."""
