description: "recommended: a plain sentence from the phrases that are probably true of the image"
system: captions/composed
