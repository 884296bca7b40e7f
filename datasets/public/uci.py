"""The five regression tables of the Bayesian neural tree paper, from the UCI Machine Learning Repository."""

from pathlib import Path

import pandas as pd

from pyrogrove.datasets.public.download import fetch

_ARCHIVE = "https://archive.ics.uci.edu/ml/machine-learning-databases"
_FOLDER = "tabular/raw"
#: These are the checksums of the archive's own files. A copy under `PYROGROVE_DATA` is taken as it is.
_SHA256 = {
    "auto-mpg.data": "48b830e11feee5572525f8f1691ddb9d38d3d7b7063edcd8fca672c2a5e17d8d",
    "housing.data": "baadf72995725d76efe787b664e1f083388c79ba21ef9a7990d87f774184735a",
    "Folds5x2_pp.xlsx": "ccd490981db2a2f079963b3d9f0aea30d9d338900a0285428dfc6385396f4651",
    "communities.data": "09e0b5c07eae24c1efab19b2edee05e160e7f5743b6f31e31eec3d73624da2ea",
    "Concrete_Data.xls": "710076c66b9ca3f8050e7942f3dcbdbe04013534daeb0077ffd3079a52d8e0c4",
}
_CRIME_COLUMNS = """
state county community communityname fold population householdsize racepctblack racePctWhite racePctAsian
racePctHisp agePct12t21 agePct12t29 agePct16t24 agePct65up numbUrban pctUrban medIncome pctWWage pctWFarmSelf
pctWInvInc pctWSocSec pctWPubAsst pctWRetire medFamInc perCapInc whitePerCap blackPerCap indianPerCap
AsianPerCap OtherPerCap HispPerCap NumUnderPov PctPopUnderPov PctLess9thGrade PctNotHSGrad PctBSorMore
PctUnemployed PctEmploy PctEmplManu PctEmplProfServ PctOccupManu PctOccupMgmtProf MalePctDivorce
MalePctNevMarr FemalePctDiv TotalPctDiv PersPerFam PctFam2Par PctKids2Par PctYoungKids2Par PctTeen2Par
PctWorkMomYoungKids PctWorkMom NumIlleg PctIlleg NumImmig PctImmigRecent PctImmigRec5 PctImmigRec8
PctImmigRec10 PctRecentImmig PctRecImmig5 PctRecImmig8 PctRecImmig10 PctSpeakEnglOnly PctNotSpeakEnglWell
PctLargHouseFam PctLargHouseOccup PersPerOccupHous PersPerOwnOccHous PersPerRentOccHous PctPersOwnOccup
PctPersDenseHous PctHousLess3BR MedNumBR HousVacant PctHousOccup PctHousOwnOcc PctVacantBoarded PctVacMore6Mos
MedYrHousBuilt PctHousNoPhone PctWOFullPlumb OwnOccLowQuart OwnOccMedVal OwnOccHiQuart RentLowQ RentMedian
RentHighQ MedRent MedRentPctHousInc MedOwnCostPctInc MedOwnCostPctIncNoMtg NumInShelters NumStreet
PctForeignBorn PctBornSameState PctSameHouse85 PctSameCity85 PctSameState85 LemasSwornFT LemasSwFTPerPop
LemasSwFTFieldOps LemasSwFTFieldPerPop LemasTotalReq LemasTotReqPerPop PolicReqPerOffic PolicPerPop
RacialMatchCommPol PctPolicWhite PctPolicBlack PctPolicHisp PctPolicAsian PctPolicMinor OfficAssgnDrugUnits
NumKindsDrugsSeiz PolicAveOTWorked LandArea PopDens PctUsePubTrans PolicCars PolicOperBudg LemasPctPolicOnPatr
LemasGangUnitDeploy LemasPctOfficDrugUn PolicBudgPerPop ViolentCrimesPerPop
"""


def load_uci(name: str) -> tuple[pd.DataFrame, pd.Series]:
    """Load one of the paper's regression tables, cleaned of text and missing cells as in the paper.

    Files come from `tabular/raw` under `PYROGROVE_DATA`, or are downloaded once.

    | name | rows, features | outcome | credit |
    | --- | --- | --- | --- |
    | "auto" | 392, 7 | miles a gallon | StatLib; Quinlan (1993) |
    | "housing" | 506, 13 | Boston house values | Harrison and Rubinfeld (1978) |
    | "power" | 9568, 4 | a power plant's output | Tüfekci and Kaya (2014) |
    | "crime" | 1994, 101 | violent crimes a head | Redmond (2009) |
    | "concrete" | 1030, 8 | compressive strength | Yeh (1998) |

    Housing's column `B` encodes a racial assumption of the 1978 study, and crime keeps `state` and `fold`,
    which its donor calls not predictive. Both are as they are for comparison with published results only.

    Parameters
    ----------
    name : {"auto", "housing", "power", "crime", "concrete"}
        The table to load.

    Returns
    -------
    X : pandas.DataFrame
        The features, as floats.
    y : pandas.Series
        The outcome.
    """
    if name not in _READERS:
        raise ValueError(f"There is no table {name!r}. Choose from {', '.join(_READERS)}.")
    table = _READERS[name]().astype(float).reset_index(drop=True)
    return table.iloc[:, :-1], table.iloc[:, -1]


def _file(folder: str, name: str) -> Path:
    return fetch(f"{_FOLDER}/{name}", f"{_ARCHIVE}/{folder}/{name}", _SHA256[name])


def _auto() -> pd.DataFrame:
    features = ["cylinders", "displacement", "horsepower", "weight", "acceleration", "model_year", "origin"]
    path = _file("auto-mpg", "auto-mpg.data")
    table = pd.read_csv(path, sep=r"\s+", names=["mpg", *features, "car"], na_values="?")
    return table[[*features, "mpg"]].dropna()


def _housing() -> pd.DataFrame:
    names = "CRIM,ZN,INDUS,CHAS,NOX,RM,AGE,DIS,RAD,TAX,PTRATIO,B,LSTAT,MEDV"
    return pd.read_csv(_file("housing", "housing.data"), sep=r"\s+", names=names.split(","))


def _power() -> pd.DataFrame:
    name = "Folds5x2_pp.xlsx"
    url = f"{_ARCHIVE}/00294/CCPP.zip"
    path = fetch(f"{_FOLDER}/{name}", url, _SHA256[name], member=f"CCPP/{name}")
    return pd.read_excel(path, engine="calamine")


def _crime() -> pd.DataFrame:
    table = pd.read_csv(_file("communities", "communities.data"), names=_CRIME_COLUMNS.split(), na_values="?")
    return table.drop(columns="communityname").dropna(axis=1)


def _concrete() -> pd.DataFrame:
    names = "cement,slag,fly_ash,water,superplasticizer,coarse_aggregate,fine_aggregate,age,strength"
    path = _file("concrete/compressive", "Concrete_Data.xls")
    return pd.read_excel(path, names=names.split(","), engine="calamine")


_READERS = {"auto": _auto, "housing": _housing, "power": _power, "crime": _crime, "concrete": _concrete}
