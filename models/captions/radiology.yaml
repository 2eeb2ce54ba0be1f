# Radiology's ways to name what kind of image it is, model-written and for no one data set. Findings are not listed.
# A key has the wordings that a caption may use, of which it takes the commonest in the training data.
# Its value matches the lower-case words that state or imply it. A space also matches a hyphen, or nothing.
plane:
  axial | transverse: axial(?<!extra.axial)(?<!intra.axial)|transaxial|transverse(?! colon| process| sinus| fracture)
  coronal: coronal(?! suture)
  sagittal: (para|mid)? sagg?itt?al(?! sinus| suture)
  frontal | anteroposterior | AP: ap|antero posterior|frontal(?= view| chest| radiograph|$)
  PA | posteroanterior: pa(?= view| chest| radiograph| and lateral|$)|postero anterior
  lateral: lateral(?= view| chest| radiograph| x ray|$)
  panoramic: panoramic|opg|orthopantomo\w+
  periapical: periapical(?= radiograph| x ray| view)|iopa
sequence:
  T1-weighted | T1 weighted | T1W: t1(w|wi| weighted)?
  T2-weighted | T2 weighted | T2W: t2(w|wi| weighted)?(?!\*| flair)
  FLAIR: flair|fluid attenuat\w+ inversion recovery
  STIR: stir
  diffusion-weighted | diffusion weighted: dwi|diffusion weighted
  ADC: adc|apparent diffusion coefficient
  proton-density | proton density: pdw?|proton density
  gradient-echo | gradient echo: gre|swi|t2(?=\*)|gradient echo|susceptibility weighted
contrast:
  noncontrast | non-contrast | unenhanced: |-
    (non|un|pre) (contrast( enhanced)?|enhanced|gad\w*)|(without|w/o|no) (iv |intravenous )?(contrast|gad\w*)|nect|ncct
  with contrast | contrast-enhanced | with gadolinium: |-
    (?<!non.)(?<!pre.)(?<!no.)(?<!out.)(?<!w/o.)(?<!in.)(?<!gi.)(?<!oral.)(?<!out.iv.)(?<!out.intravenous.)(?<!contrast.)
    (post )?(contrast( enhanced)?|gadolinium|gad|gd|enhanced|cect|cta)
modality:
  CT image | computed tomography image: (ce|ne|nc|hr|md|cb)?cta?|comput\w+ tomogra\w+
  MR image | MRI | magnetic resonance image: mr[iav]?|mrcp|magnetic resonance|t[12](w|wi| weighted)|flair|dwi|stir
  radiograph | X-ray: |-
    radiogra(phs?|phy|m|phic)|x rays?(?!.comput|.ct)|c?xr|plain films?|opg|orthopantomo\w+|fluoroscop\w+|barium
  ultrasound image: ultraso\w+|sonogra\w+|echo(cardio)?gra\w+|doppler|usg?|tte|tee|parasternal
  angiogram: (?<!/)(?<!ct.)(?<!mr.)(?<!tomography.)(?<!resonance.)(angio|arterio|aorto|veno)gra\w+|dsa
  mammogram: mammogra\w+
  PET image: pet|positron emission
  scintigram: scintigra\w+|spect|bone scan
part:
  brain | head: |-
    brain|brain stem|intracranial|cerebr(al|um)|cerebell\w+|(frontal|temporal|parietal|occipital) lobes?|thalam\w+|pons
    |(white|gr[ae]y) matter|(lateral|third|fourth) ventricles?|corpus callosum|basal ganglia|pituitary|(supra)?sellar?
    |(?<=of.the.)head(?! of| and neck)|head(?= ct| mri?)|(?<=ct.)head|^head$
  orbits: orbits?|orbital|optic nerves?
  paranasal sinuses: (paranasal|maxillary|ethmoid|sphenoid|frontal) sinus(es)?
  jaws: jaws?|mandib\w+|maxilla|tooth|teeth|dental|(pre)?molars?|incisors?|opg|orthopantomo\w+|panoramic
  neck: (?<!femoral.)(?<!head.and.)neck(?! of)|thyroid|laryn\w+|parotid
  chest | thorax: |-
    chest|thorax|cxr|lungs?|pulmonary|pleural?|mediastin\w+|(upper|middle|lower) lobes?|bronch\w+
  heart: heart|cardiac|echocardiogra\w+|(left|right) (ventric|atri)\w+|mitral|tricuspid|aortic valve|myocardi\w+
  coronary arteries: coronary( arter\w+)?|left anterior descending
  breast: breasts?|mammogra\w+
  abdomen: |-
    (intra )?abdom\w+|liver|hepatic|gall bladder|pancrea\w+|spleen|splenic|kidneys?|renal|adrenal|stomach|gastric
    |bowel|duoden\w+|jejun\w+|ileum|colon|appendi\w+|mesenter\w+|(retro)?periton\w+|gastrointestinal
  pelvis: (?<!renal.)pelvi[cs]|uter(us|ine)|ovar\w+|(?<!gall.)bladder|prostate|rectum|sacrum
  spine: spine|spinal|vertebrae?|vertebral bod\w+
  cervical spine: cervical (spine|spinal|vertebra\w*|cord)|c spine
  thoracic spine: thoracic (spine|spinal|vertebra\w*|cord)
  lumbar spine: lumb(ar|osacral) (spine|spinal|vertebra\w*)|l[1-5]
  shoulder: shoulders?|gleno\w+|humeral head|rotator cuff|supraspinatus
  elbow: elbows?|olecranon|radial head
  wrist: wrists?|carpal|scaphoid
  hand: hands?|fingers?|thumb|metacarp\w+
  hip: hips?|acetabul\w+|femoral (head|neck)
  knee: knees?|menisc\w+|cruciate|[ap]cl|patell\w+|femoral condyles?|tibial plateau
  ankle: ankles?|talus|malleol\w+|achilles
  foot: foot|feet|toes?|metatars\w+|calcane\w+

# How reports speak of findings.
cues:
  clause: but|however|although|whereas|except|which|there(?= is| are| was| were)|(?=history|status post|s/p)
  # Under these headings and in these clauses, a report speaks of something other than this image.
  other heading: indications?|(clinical )?(history|information)|reason( for \w+)?|comparisons?|recommendations?
  own heading: findings?|impression|conclusions?|technique|exam\w*|procedure
  aside: history|hx|indication|reason|status post|s/p|recommend\w*|advis\w+|signed|dictated|discussed|(read|reported) by|dr
  other study: (compar\w+|(prior|previous)(?! to))[^,]*
  english: the|of|and|with|without|is|are|no|there|show\w+
  foreign: der|die|das|und|mit|kein\w*|im|bei|de|la|le|les|el|los|con|del|di|il|da|em|van|het|och
  denial: no|not|without|w/o|neither|nor|negative for|free of|clear of|absen(ce|t)|kein\w*|ohne|sans|pas|aucune?|sin|senza|geen
  denial after: |-
    (is|are|was|were)( absent| not|n't)|(not|no longer) (seen|identified|visuali[sz]ed|present|visible|evident)
    |(?<=[:-].)(none|no|absent|negative)(?=\W*$)|(absent|negative|none)(?=\W*$)
  doubt: |-
    may|might|could|cannot|possibl[ey]|probabl[ey]|(un)?likely|suspect\w*|suspici\w+|question\w*|concern\w*|suggest\w*
    |versus|vs|r/o|rule[ds]? out|exclu\w+|differential|evaluat\w+ for|recommend\w*|if|resol(ved|ution)|remov\w+|change
    |assess for|cleared|(no|not|without) (\w+ ){0,2}((in|de)creas|improv|worse|progress|larger|smaller|changed)\w*
  normal: (ab)?normal\w*|clear|unremarkable|intact|patent|preserved|negative|limits|acute
  grade: left|right|bilateral|small|large|tiny|mild(ly)?|moderate(ly)?|severe(ly)?|minimal|marked(ly)?|extensive|multiple
  adjective: \w+(al|ar|ic|ous|ive|ed|(?<!mega)ly|ior|ary|ology|(?<!en|rr|ow|ll)(?<!strand)ing)
  # Measurements, ages, history and the words of reporting, none of which an image shows.
  unseen: |-
    [mc]m|ml|cc|hu|(milli|centi)met\w+|measur\w+|size|one|two|three|four|five|six|(year|month|week|day|hour)s?( old)?
    |age[ds]?|(fe)?male|(wo)?m[ae]n|boy|girl|child|case|prior|previous\w*|follow up|(pre|post) (operative|op|treatment)
    |known|new|stable|unchanged|again|persistent|interval|initial|admission|evidence|signs?|findings?|impression|level
    |section|slice|window|sequence|projection|iv|x{2,}|none|note|within|well(?!-)|consistent|evident|presence|examination
