from expunge.protocol.raw import Pieces as Pieces  # TEMPORARY
