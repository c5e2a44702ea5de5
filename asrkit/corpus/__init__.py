"""A corpus as training sees it: checked, with its lexicon, its stored features and its splits."""
