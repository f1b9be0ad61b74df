"""Work on a whole namespace and all below it: copy, back up, verify, prune and erase."""
