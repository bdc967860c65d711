"""Token masks for engine authors. Nothing here imports torch until it is handed a tensor."""

from formcast.masks.matcher import Matcher, fill_masks
from formcast.masks.vocabulary import Vocabulary

__all__ = ["Matcher", "Vocabulary", "fill_masks"]
