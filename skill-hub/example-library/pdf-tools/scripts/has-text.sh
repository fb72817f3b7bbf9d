#!/bin/sh
# Succeeds if the first pages of a PDF have a text layer.
pdftotext -l 3 "$1" - | grep -q "[[:alnum:]]"
