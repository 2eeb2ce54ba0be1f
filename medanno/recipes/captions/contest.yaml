description: the highest ROUGE, from the training caption that agrees best with the image. It invents findings
system: captions/expected
