"""The report, the register and the subject's page. All three tell one history of each person."""
