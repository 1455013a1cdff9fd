"""The search from encoder frames to words, with language and phrase hints."""
