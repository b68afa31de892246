"""The names here are model-labelled, and were written for these tests."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedntcp import standard_name
from fedntcp_common.dosimetry.organs import ORGANS

NAMES = {
    "Parotid_L": "LParotid|PAROTID LT.|Parotis_links|Parótida izquierda|parotide sx|Parotis sin|Gl. parotis (L)"
    "|Glnd_Parotid_L|Parótida E|paortid left|ślinianka przyuszna lewa|左腮腺|OAR_Parotid_L|parotidl"
    "|Parotis vä|Příušní žláza levá|左侧腮腺|좌측 이하선|Parotid Left Total",
    "Parotid_R": "RParotid|Parotide droite|Parotis dx|Ghiandola parotide destra|parotid_gl_r|PAROTIDA DCHA|Parotd Rt"
    "|Sağ parotis|Przyusznica P|Ohrspeicheldrüse rechts|rtparotid|Parótida Dir|G_Parotide_D",
    "Glnd_Submand_L": "Sous-maxillaire gauche|LSMG|Submaxilar izq|Lt Sub-Mandibular Gland|submandibularl|SMG_L"
    "|Gl submandibularis sin|L submandibualr|Submandibulargland_L|L sub mand g",
    "Glnd_Submand_R": "Sottomandibolare dx|RtSMG|Unterkieferspeicheldrüse re|Submandibular-R|sousmandibulaireD"
    "|right submaxillary gland|submandr|Rt submandiblar",
    "Bone_Mandible": "Mandíbula|Unterkiefer|mandibola|Mandible bone|Maxillaire inf|madible|żuchwa",
    "Cavity_Oral": "Cavidad oral|Mundhöhle|Cavo orale|ORAL CAV|Extended oral cavity|oral cavty",
    "External": "BODY|Outer Contour|Contour externe|Außenkontur",
    "Musc_Constrict_S": "PCM sup|PCM_Superior|CONSTR_SUP|Superior pharyngeal constrictor",
    "Musc_Constrict_M": "PCM_med|Constrictor middle",
    "Musc_Constrict_I": "PCM inf|pcm_i",
    "Lung_L": "Lt Lung|Poumon G",
    None: "Carotid_L|Lt carotid|Parotid|parotide|Parotidi|submandibular|submandibular g|SMG|Parotid_L_R|Parotid_I"
    "|Parotid_L_S|Parotid_L_a|Parotis x"
    "|Parotid L+3|Parotid_L~|zParotid_L|Parotid_L1|Parotid_L opt|Parotid L-|Parotids|sub mandible"
    "|L mandible|mandibular gland|Sublingual_L|Submental L|Maxilla|Mandible_PRV|Body-ext|oral mucosa|Cavity_Nasal"
    "|Lt parotid tail|Parotis li alt|Parotide G hors PTV|R parotid node|Lungs|TMJ_L|Parotid_L_copy|skin||   "
    "|Cochlear|Constrictors|PCMs|Lunger|Parotider|Parotidal|Lung_LLL|LL Lung|Parotid_R_re|Parotid_R_DIR|Parotid_DIR"
    "|dParotid|D_Parotid|_Parotid_L|Parotid Total",
}


@pytest.mark.parametrize("organ", NAMES)
def test_spellings_and_languages(organ):
    names = NAMES[organ].split("|")
    assert {name: standard_name(name) for name in names} == dict.fromkeys(names, organ)


@pytest.mark.parametrize("organ", ORGANS)
def test_a_standard_name_is_its_own_in_any_case(organ):
    assert {standard_name(name) for name in (organ, organ.lower(), organ.upper().replace("_", " "))} == {organ}


@given(
    st.sampled_from([name for organ in filter(None, NAMES) for name in NAMES[organ].split("|")]),
    st.sampled_from(["", " ", "_", "-", " - "]),
    st.sampled_from(["PTV", "PRV", "opt", "old", "3mm", "avoid", "ring", "eval", "new", "+5", "out", "Ipsi"]),
    st.booleans(),
)
def test_any_further_word_makes_a_look_alike(name, joint, word, before):
    assert standard_name(f"{word}{joint}{name}" if before else f"{name}{joint}{word}") is None


@given(st.text(max_size=300))
def test_any_text_is_safe(text):
    assert standard_name(text) in (None, *ORGANS)
