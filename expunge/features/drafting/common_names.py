"""Common given names and surnames, by which a column of people's names is known whatever its heading.

A draft could publish only the names that ten subjects share, and those are the common ones. Names that are
also colours, jobs or well-known places are not listed.
"""

_GIVEN = """
aaron adam ahmed aisha alan alberto alejandro alex alexander ali alice amanda amelia amit amy ana andrea
andreas andrew angela ann anna anne anthony antonio ashley barbara ben benjamin betty bob brian carlos carmen
carol catherine charles chloe chris christine christopher claire cynthia daniel dave david deborah dmitri
donald donna dorothy edward elena elizabeth emily emma eric eva fatima francesco francisco frank gary george
giovanni giulia giuseppe hannah hans harry hassan helen henry hiroshi ibrahim isabel isabella ivan jack jacob
james jane jason javier jean jeffrey jennifer jessica joao joe john jonathan jorge jose joseph joshua juan
julia julie justin karen kate katherine kathleen kenneth kevin kimberly larry laura lauren liam linda lisa
luca lucas lucia lucy luis manuel marco margaret maria marie mario mark mary matthew megan melissa mia michael
michelle miguel mike mohamed mohammed muhammad nancy natalia nicholas nicole noah olga oliver olivia omar
pablo patricia patrick paul pedro peter pierre priya rachel rahul raj rebecca richard robert ronald ruth ryan
sam samantha samuel sandra sara sarah sergei sharon simon sophia sophie stefan stephanie stephen steve steven
susan thomas tim timothy tom tyler wei william wolfgang yuki zoe
"""
_SURNAMES = """
adams allen alvarez anderson becker bernard bianchi campbell carter chen choi clark cohen collins costa cruz
davies davis diaz dubois edwards evans fernandez fischer flores garcia gomez gonzalez gupta hansen harris
hernandez hoffmann huang hughes ivanov jackson jansen jensen johansson johnson jones kaya kelly khan kim
kowalski kumar lee lewis li liu lopez martin martinez meyer miller mitchell moore moreau morris mueller muller
murphy nelson nguyen nielsen nowak oliveira parker patel perez phillips ramirez rivera roberts robinson
rodriguez rossi russo sanchez santos sato schmidt schneider scott sharma silva singh smirnov smith stewart
tanaka taylor thompson torres tran turner wagner walker wang watson weber williams wilson wong wright wu yang
yilmaz zhang zhao
"""
COMMON_NAMES = frozenset((_GIVEN + _SURNAMES).split())
