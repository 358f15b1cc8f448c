"""Every case. One may rely only on the documentation and the comments in the .proto files."""

from importlib import import_module

from expunge_sim.conformance.case import Case

_MODULES = (
    "transport",
    *(
        "processor_grants",
        "processor_training",
        "processor_masking",
        "processor_erasing",
        "processor_serving",
        "processor_answers",
        "processor_noise",
    ),
    *("auditor_sealing", "auditor_audits", "auditor_noise", "auditor_certificates", "auditor_answers"),
    "calibration",
    *("controller_consent", "controller_grants", "controller_requests", "controller_law"),
    "custody",
    "site_seal",
    "expansion",
    "retraining",
    "escrow",
)
ALL: list[Case] = [case for name in _MODULES for case in import_module(f"{__name__}.{name}").case]
