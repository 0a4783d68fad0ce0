"""What there is to say about a job, for any front end. Nothing here prints, or knows of a terminal."""
