"""Token masks for authors of inference engines. torch is imported only when given a tensor."""

from formcast.masks.matcher import Matcher, fill_masks
from formcast.masks.vocabulary import Vocabulary

__all__ = ["Matcher", "Vocabulary", "fill_masks"]
