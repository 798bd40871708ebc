title: Visual commonsense reasoner
summary: A transformer over text and image regions that picks one of four answers, and then a reason.
measures:
  - {name: Q→A, path: "q_to_a.{who}", better: higher, digits: 3}
  - {name: QA→R, path: "qa_to_r.{who}", better: higher, digits: 3}
  - {name: Q→AR, path: "q_to_ar.{who}", better: higher, digits: 3}
baselines: {blanked: Blank pictures, text_only: Text only, chance: Chance}
limits:
  - It chooses among given texts, and cannot say that none is right. Its reason need not be its cause.
  - A tie counts as wrong, so a baseline that ties can score below chance.
  - Its guesses about people follow the stereotypes of its data.
