"""The first stage. It checks the params, and writes every other stage's fingerprint."""

from vlrepro.io.files import write_text
from vlrepro.io.layout import FINGERPRINTS
from vlrepro.pipeline.code import Source
from vlrepro.pipeline.dvc_yaml import frozen_stages, require_declared
from vlrepro.pipeline.family import LINK, Family, Params
from vlrepro.pipeline.fingerprints import Fingerprints, fingerprint_file, is_local
from vlrepro.pipeline.linking import link_weights, mend_links
from vlrepro.pipeline.rescue import rescue_strays, watch_outputs


def write_fingerprints(family: Family, params: Params) -> None:
    require_declared(family)
    fingerprints = Fingerprints(family, params, Source())
    for stage in fingerprints.stages:
        write_text(fingerprint_file(stage.name), fingerprints.text(stage))
    frozen = frozen_stages()
    lacks_files = mend_links(fingerprints.stages, frozen) or LINK in frozen
    if link := next((stage for stage in fingerprints.stages if stage.name == LINK), None):
        values = fingerprints.inputs(link)[1].values()
    else:
        link_weights(fingerprints.stages, params)
        values = fingerprints.weights().values()
    if lacks_files or any(map(is_local, values)):
        write_text(FINGERPRINTS / ".gitignore", "/local\n")
        note = "Git leaves this out, so that a clone checks its links to local files first.\n"
        write_text(FINGERPRINTS / "local", note)
    rescue_strays(fingerprints.stages)
    watch_outputs(family)
