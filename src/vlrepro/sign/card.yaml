title: Sign language recognition and translation
summary: Keypoint attention streams that read glosses from a skeleton and translate them, after MSKA.
measures:
  - {name: WER, path: "wer.{who}", better: lower, digits: 1}
  - {name: Deletions, path: "del_rate.{who}", better: lower, digits: 1}
  - {name: Insertions, path: "ins_rate.{who}", better: lower, digits: 1}
  - {name: WER of new sentences, path: "wer_of_new_sentences.{who}", better: lower, digits: 1}
  - {name: BLEU-4, path: "bleu4.{who}", better: higher, digits: 1}
  - {name: ROUGE-L, path: "rouge_l.{who}", better: higher, digits: 1}
scale: 100
baselines: {without_gloss_model: Without the gloss model, constant: One constant sentence}
limits:
  - It knows only the glosses of its training data, and needs keypoints from the same pose estimator.
  - Held-out clips that repeat training sentences or signers flatter it. runs.csv counts them.
  - Glosses leave out much of a sign language. It is no substitute for an interpreter.
