"""Keywords that check nothing break a schema, and other people's keywords do not."""

import json

import pytest

from sweeper import PassFailed
from sweeper_jobs.event_drain.schemas import Schemas

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
DRAFT_2019 = {"$schema": "https://json-schema.org/draft/2019-09/schema"}
TYPO = {"minLenght": 1}
TEXT = {"definitions": {"text": {"type": "string", "minLength": 1, "minimum": 0.1}}}


@pytest.fixture
def complaint(tmp_path):
    def load(schema, **others):
        (tmp_path / "parts").mkdir(exist_ok=True)
        for name, body in {"a": schema, **{f"parts/{k}": v for k, v in others.items()}}.items():
            (tmp_path / f"{name}.json").write_text(json.dumps(body))
        try:
            Schemas(tmp_path, formats=False)
        except PassFailed as error:
            return str(error)
        return ""

    return load


@pytest.mark.parametrize(
    ("word", "value", "meant"),
    [
        ("Type", "int", "type"),
        ("tpye", ["string", "null"], "type"),
        ("typ", "string", "type"),
        ("$type", "string", "type"),
        ("require", ["a"], "required"),
        ("reqiuerd", ["a"], "required"),
        ("required ", ["a"], "required"),
        ("min_length", "1", "minLength"),
        ("max-items", 1, "maxItems"),
        ("minimun", 0.5, "minimum"),
        ("min", 0, "minimum"),
        ("aditionalPropertes", False, "additionalProperties"),
        ("propeties", {}, "properties"),
        ("item", {}, "items"),
        ("oneof", [{}], "oneOf"),
        ("enums", [1], "enum"),
        ("nto", {}, "not"),
        ("fromat", "uuid", "format"),
        ("ref", "#/$defs/a", "$ref"),
        ("$Ref", "b.json", "$ref"),
        ("schema", DRAFT_7["$schema"], "$schema"),
        ("divisibleBy", 2, "multipleOf"),
    ],
)
def test_the_error_for_a_misspelt_keyword_names_the_real_one(complaint, word, value, meant):
    assert f"a.json#/{word} checks nothing: write {meant!r}" in complaint({word: value})


def test_a_misspelling_is_found_in_any_subschema(complaint):
    one = "items contains additionalProperties unevaluatedItems unevaluatedProperties"
    places = {f"/{word}": {word: TYPO} for word in f"{one} propertyNames not if then else".split()}
    for word in ("allOf", "anyOf", "oneOf", "prefixItems"):
        places[f"/{word}/1"] = {word: [{}, TYPO]}
    for word in ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs"):
        places[f"/{word}/enum"] = {word: {"enum": TYPO}}
    places["/items/0"] = DRAFT_7 | {"items": [TYPO]}
    places["/additionalItems"] = DRAFT_7 | {"items": [{}], "additionalItems": TYPO}
    places["/components/b"] = {"$ref": "#/components/b", "components": {"b": TYPO}}

    for place, schema in places.items():
        assert f"a.json#{place}/minLenght" in complaint(schema)


@pytest.mark.parametrize("own", [{}, {"$id": "https://shop.example/a.json"}, {"$id": "a.json"}])
def test_a_file_in_a_subfolder_is_a_schema_once_it_is_referred_to(complaint, own):
    files = {"b": {"items": {"$ref": "c.json"}}, "c": TYPO}

    assert complaint(own, **files) == ""
    assert "parts/c.json#/minLenght" in complaint(own | {"$ref": "parts/b.json"}, **files)


@pytest.mark.parametrize(
    ("schema", "word"),
    [
        (DRAFT_4 | {"const": 1}, "const"),
        (DRAFT_4 | {"if": {}}, "if"),
        (DRAFT_7 | {"dependentRequired": {"a": ["b"]}}, "dependentRequired"),
        (DRAFT_7 | {"items": {"unevaluatedProperties": False}}, "unevaluatedProperties"),
        (DRAFT_7 | {"$ref": "parts/pair.json"}, "prefixItems"),
        (DRAFT_7 | TEXT | {"$ref": "#/definitions/text", "maxLength": 3}, "maxLength"),
        (DRAFT_2019 | {"prefixItems": [{}]}, "prefixItems"),
        ({"items": {"$recursiveRef": "#"}}, "$recursiveRef"),
        ({"prefixItems": [{}], "additionalItems": False}, "additionalItems"),
    ],
)
def test_a_keyword_that_its_draft_ignores_is_refused(complaint, schema, word):
    assert f"/{word} checks nothing: draft" in complaint(schema, pair={"prefixItems": [{}]})


def test_keywords_that_a_draft_applies_are_legal(complaint):
    later = DRAFT_2019 | {"unevaluatedProperties": False}
    repeated = {"$ref": "#/definitions/text", "type": "string", "minimum": 0.1, "title": "t"}

    assert complaint(DRAFT_7 | {"$ref": "parts/later.json"}, later=later) == ""
    assert complaint(DRAFT_7 | TEXT | {"items": repeated, "$defs": {"a": {}}}) == ""
    assert complaint({"dependencies": {"a": ["b"]}, "definitions": {"a": {}}}) == ""


def test_annotations_and_other_vocabularies_are_legal(complaint):
    words = """title description descripton $comment comment deprecated readOnly writeOnly nullable
        discriminator example externalDocs xml errorMessage errorMessages markdownDescription self
        javaType javaName javaEnumNames existingJavaType extends connect.type connect.name version
        name id note notes cost count when unit units times content contents container formatter
        formatMinimum patternRequired patternErrorMessage allRequired deepRequired requiredIf
        uniqueItemProperties propertyOrder defaultProperties optionalProperties uiProperties
        enumNames enumDescriptions tsType bsonType typeof @type _type x-type x-required xType
        ui:items meta:enum minDate maxTimes of is in on no index owner tags topic
        contentMediaType contentEncoding $anchor $dynamicAnchor $vocabulary devDependencies"""
    known = {"title", "description", "deprecated", "readOnly", "writeOnly"}
    for value in ("string", 1, True, ["a"], TYPO):
        own = {
            w: value for w in words.split() if w not in known and not w.startswith(("$", "cont"))
        }
        assert complaint(own) == ""
    assert complaint({w: "a" for w in words.split() if w not in known | {"$vocabulary"}}) == ""
    lookalikes = {"types": ["OrderPlaced"], "formats": ["avro"], "ref": "SHOP-12", "schema": "app"}
    assert complaint(lookalikes | {"$type": "Shop.Order", "patterns": ["saga"]}) == ""


def test_data_in_a_schema_is_not_searched_for_misspellings(complaint):
    values = {"const": TYPO, "enum": [TYPO], "default": TYPO, "examples": [TYPO], "x-a": TYPO}

    assert complaint(values | {"properties": {"requierd": {}, "Type": {}}}) == ""
