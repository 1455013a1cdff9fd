"""`melwire lab compare`: ranks front ends on each task, with the same classifier and training budget."""

from melwire_lab.compare.candidates.base import Candidate

__all__ = ["Candidate"]
