"""The 25 phenotypes of Harutyunyan et al., Scientific Data 6:96, 2019.

They are groups of the Clinical Classifications Software for ICD-9-CM (HCUP, 2015). A span such as
`4100-41092` holds every code that sorts between its ends as text.
"""

from collections.abc import Iterable
from functools import cache

_CODES = {
    "acute cerebrovascular disease": """34660-34663 430-4329 43301 43311 43321 43331 43381
        43391-43491 436""",
    "acute myocardial infarction": "4100-41092",
    "acute renal failure": "5845-5849 586",
    "cardiac dysrhythmia": "4270-42732 42760-4279 7850-7851",
    "chronic kidney disease": "585-5859 7925 V420 V451-V4512 V560-V568",
    "complication of care": """27661 27783 27788 2853 28741 3490-3491 34931 41511 4294 4582-45829
        5121-5122 5187 5190-51909 53086-53087 53640-53649 53901-53989 5642-5644 5696 56962
        56971-56979 5793 59681 78062-78063 78066 9093 99524 9954 99586 9970-9993 99934-9999 V1553
        V1580 V1583 V9001-V9009""",
    "conduction disorder": "4260-4269 V450-V4509 V533-V5339",
    "congestive heart failure": "39891 4280-4289",
    "copd and bronchiectasis": "490-4928 494-4941 496",
    "coronary atherosclerosis": "4110-41401 41406 4142-4149 V4581-V4582",
    "diabetes with complications": "24901-24991 25002-25093",
    "diabetes without complications": "24900 25000-25001 7902-79029 7915-7916 V4585 V5391 V6546",
    "essential hypertension": "4011-4019",
    "fluid and electrolyte disorder": "2760-2766 27669-2769 9951",
    "gastrointestinal haemorrhage": """4560 45620 5307 53082 53100-53101 53120-53121 53140-53141
        53160-53161 53200-53201 53220-53221 53240-53241 53260-53261 53300-53301 53320-53321
        53340-53341 53360-53361 53400-53401 53420-53421 53440-53441 53460-53461 5693 5780-5789""",
    "hypertension with complications": "4010 40200-40599 4372",
    "lipid disorder": "2720-2724",
    "other liver disease": "570 5715-5730 5734-5739 7824 7891 7895 78959 7904-7905 7948 V427",
    "other lower respiratory disease": """5131-5169 5172 5178 5183-5184 51889 5194-5199 7825
        78600-78609 7862-7864 78652 7866-7869 7931-79319 7942 V126-V1269 V426""",
    "other upper respiratory disease": """470-4722 4760-4770 4772-4789 5191-5193 7841 78440-78449
        7847-7849 78499 7861 V414 V440 V550""",
    "pleurisy or lung collapse": "5100-5118 51189-5120 5128-51289 5180-5182",
    "pneumonia": """00322 0203-0205 0212 0221 0310 0391 0521 0551 0730 0830 1124 1140 1144-1145
        11505 11515 11595 1304 1363 4800-486 5130 5171""",
    "respiratory failure": "5173 5185-51853 51881-51884 7991 V461-V462",
    "septicaemia": "0031 0202 0223 0362 0380-0389 0545 449 77181 7907 99591-99592",
    "shock": "78550-78559",
}
PHENOTYPES = list(_CODES)
_SPANS = [(name, span.split("-")) for name, own in _CODES.items() for span in own.split()]


@cache
def phenotype_of(code: str) -> str | None:
    """Of an ICD-9 code without its dot."""
    return next((name for name, ends in _SPANS if ends[0] <= code <= ends[-1]), None)


def phenotype_cell(codes: Iterable[str]) -> str:
    return ";".join(sorted({name for code in codes if (name := phenotype_of(code))})) or "none"
