"""File formats: transcripts, subtitles, the .melwire stream file and HTK features."""
