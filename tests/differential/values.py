"""Pools of awkward values. A template's `$name` draws from the pool or the group of that name."""

from dataclasses import dataclass

from benchmarks.sql import quote_text


@dataclass(frozen=True)
class Pool:
    type: str
    literals: tuple[str, ...]

    @property
    def null(self) -> str:
        return f"CAST(NULL AS {self.type})"


def _pool(type_name: str, values: str, pattern: str = "{}") -> Pool:
    """`values` are separated by semicolons, and may go over several lines."""
    return Pool(type_name, tuple(pattern.format(value.strip()) for value in values.split(";")))


def _cast(type_name: str, values: str) -> Pool:
    return _pool(type_name, values, f"CAST({{}} AS {type_name})")


def _typed(type_name: str, values: str) -> Pool:
    return _pool(type_name, values, type_name.split("(")[0].upper() + " '{}'")


def _text(*values: str) -> Pool:
    return Pool("varchar", tuple(map(quote_text, values)))


def _words(values: str) -> Pool:
    return _text(*(value.strip() for value in values.split(";")))


POOLS = {
    "boolean": _pool("boolean", "true; false"),
    "tinyint": _typed("tinyint", "0; 1; -1; 7; -15; 55; 127; -128"),
    "smallint": _typed("smallint", "0; 1; -1; 25; -250; 181; 32767; -32768"),
    "integer": _pool("integer", "0; 1; (-1); 7; (-15); 1250; 46341; 2147483647; (-2147483648)"),
    "bigint": _typed(
        "bigint",
        """0; 1; -1; 3; -45; 999999; 3037000500; 9007199254740993; 9223372036854775807;
        -9223372036854775808""",
    ),
    "small": _pool("integer", "0; 1; 1; 2; 2; 3; 5; 10; (-1); (-2); (-7)"),
    "count": _pool("integer", "1; 2; 3; 4"),
    "real": _typed("real", "0; -0.0; 0.1; 1.5; -2.5; 16777217; 1e-40; 3.4e38; NaN; -Infinity"),
    "double": _typed(
        "double",
        """0; -0.0; 0.1; 0.5; -0.5; 1; 2.5; -3.5; 1.005; 0.49999999999999994; 123456.789; 1e7;
        1e-4; 9.223372036854775807e18; 1.7976931348623157e308; 4.9e-324; NaN; Infinity;
        -Infinity""",
    ),
    "tame": _typed("double", "0; 0.25; -1.5; 2; 3.75; 10; 100.5; -42"),
    "fraction": _typed("double", "0; 0.01; 0.25; 0.5; 0.9; 1; 1.5"),
    "money": _cast("decimal(7,2)", "0; 0.05; -0.5; 1.25; 2.5; -12.35; 100; 99999.99; -99999.99"),
    "precise": _cast("decimal(18,9)", "0; 0.000000001; -1.5; 3.141592653; 999999999.999999999"),
    "wide": _cast(
        "decimal(38,10)",
        "0; 1; -0.0000000005; 2.5; 12345678901234567890.0123456789; " + "9" * 28 + ".9999999999",
    ),
    "whole": _pool(
        "decimal(38,0)",
        "0; 3; -7; 9223372036854775808; " + "9" * 38,
        "CAST(DECIMAL '{}' AS decimal(38,0))",
    ),
    "exact": _pool("decimal(12,4)", "0.0; 0.5; 1.50; (-2.5); 0.001; 10.; 1234567.1250; .75"),
    "text": _text(
        *("", " ", "a", "abc", "ABC", "  padded ", "a,b,,c", "banana", "Hello World", "it's"),
        *("née Müller", "straße", "İıǅ", "日本語", "a😀b", "50%_\\", "tab\there", "ΟΔΟΣ"),
    ),
    "needle": _text("", "a", "an", ",", " ", "b", "é", "😀", "ab", "l"),
    "short": _cast("varchar(5)", "''; 'a'; 'a '; 'B'; 'abcde'; 'é'"),
    "char": _cast("char(4)", "''; 'a'; 'a '; ' a'; 'abcd'; 'é😀'"),
    "numeral": _text(
        *("0", "-1", "+7", " 12 ", "1.5", "-2.50", "1e3", ".5", "5.", "", "abc", "300", "0x1F"),
        *("9223372036854775808", "NaN", "-Infinity", "true", "F", "1_000", "1d", "١٢"),
    ),
    "moment": _text(
        *("2024-02-29", "2023-02-29", "2024-1-5", " 2024-01-05 ", "2024-01-05 10:20", "10:20:30"),
        *("2024-01-05 10:20:30.123456", "2024-01-05T10:20:30", "2024-01-05 23:59:59.9996", ""),
        *("2024-01-05 10:20:30 Asia/Tokyo", "2024-01-05 10:20:30+05:30", "20240105", "24:00:00"),
    ),
    "iso": _words(
        """2024-02-29; 2024-W09-4; 2024-060; 2024; 2024-02; 2024-02-30; 2024-02-29T10;
        2024-02-29T10:20:30Z; 2024-02-29T10:20:30.123+05:30; 2024-02-29 10:20:30"""
    ),
    "binary": _pool(
        "varbinary",
        """; 00; 616263; FF; C3A9; E282; 00000001; 3FF0000000000000; 80000000000000FF;
        000102030405060708090A0B0C0D0E0F101112131415161718191A1B1C1D1E1F2021""",
        "X'{}'",
    ),
    "encoded": _text("", "YWJj", "YQ==", "YQ", "-_8=", "+/8=", "MFRGG===", "6162", "6", "zz !"),
    "date": _typed(
        "date",
        """1970-01-01; 1969-12-31; 2024-02-29; 2023-01-31; 2021-01-03; 2024-12-30; 2024-03-10;
        2000-03-31; 1900-02-28; 0001-01-01; 9999-12-31""",
    ),
    "time": _typed("time(3)", "00:00:00.000; 23:59:59.999; 12:00:00.500; 01:02:03.004"),
    "timestamp": _typed(
        "timestamp(3)",
        """1970-01-01 00:00:00.000; 1969-12-31 23:59:59.999; 2024-02-29 13:05:09.123;
        2023-01-31 12:00:00.500; 2024-03-10 02:30:00.000; 2024-11-03 01:30:00.000;
        2021-01-03 00:00:00.001; 2024-12-31 23:59:59.999""",
    ),
    "micros": _typed(
        "timestamp(6)",
        """1969-12-31 23:59:59.999500; 2024-02-29 13:05:09.123456; 2024-12-31 23:59:59.999999;
        2000-01-31 00:00:00.000001; 1950-06-15 18:30:00.499999""",
    ),
    "zoned": _pool(
        "timestamp(3) with time zone",
        """1970-01-01 00:00:00.000 UTC; 2024-03-09 02:30:00.000 America/New_York;
        2024-11-03 01:30:00.000 America/New_York; 2024-11-03 05:30:00.000 UTC;
        2024-10-27 02:30:00.000 Europe/Paris; 2024-01-31 23:59:59.999 +05:30;
        2024-02-29 00:15:00.250 Asia/Kathmandu; 1969-12-31 20:00:00.001 -03:30""",
        "TIMESTAMP '{}'",
    ),
    "offset": _pool(
        "time(3) with time zone",
        """00:00:00.000+00:00; 00:30:00.000+01:00; 23:30:00.000+00:00; 23:59:59.999-08:00;
        12:00:00.500+05:45; 01:02:03.004-00:30; 10:00:00.000+14:00""",
        "TIME '{}'",
    ),
    "address": _typed(
        "ipaddress",
        """0.0.0.0; 10.0.0.1; ::ffff:10.0.0.1; 192.168.1.255; ::; ::1.2.3.4; 2001:DB8:0:0:1:0:0:1;
        1:0:2:3:4:5:6:7; ffff::""",
    ),
    "network": _words(
        "10.0.0.0/8; 0.0.0.0/0; ::/0; 192.168.1.255/32; 2001:db8::1/32; 10.0.0.1/8; ::/129; ::1"
    ),
    "hexadecimal": _words(
        """0x1p3; -0X1.8P-1d; 0x.8p1f; 0x1; 0xp1; 0x1.fffffffffffff8p1023; 0x1.8p-1074; 0x1p-1075;
        0x1.000001p0; 0x1.00000100000000000000000000000001p0; 0x0p0; 0x1.8p-149"""
    ),
    "days": _pool(
        "interval day to second",
        """'0' SECOND; '1' DAY; '-1' DAY; '25' HOUR; '90' MINUTE; '0.001' SECOND;
        '3 04:05:06.789' DAY TO SECOND; '-1:30' HOUR TO MINUTE""",
        "INTERVAL {}",
    ),
    "months": _pool(
        "interval year to month",
        "'0' MONTH; '1' MONTH; '-1' MONTH; '13' MONTH; '1' YEAR; '2-6' YEAR TO MONTH",
        "INTERVAL {}",
    ),
    "unit": _words("millisecond; second; minute; hour; day; DAY; week; month; quarter; year; eon"),
    "zone": _words("UTC; America/New_York; Europe/Paris; Asia/Kathmandu; +05:30; -08:00; Nowhere"),
    "epoch": _typed("double", "0; -1.5; 1709211909.123; 1730611800; 0.0005; 86399.9999; 1e10"),
    "mysql": _words(
        """%Y-%m-%d; %Y-%m-%d %H:%i:%s; %y%c%e; %a %b %W %M; %h:%i %p; %f; %j; %r %T; %x-%v;
        %k %l %I %S; 100%% %q; %D"""
    ),
    "joda": _words(
        """yyyy-MM-dd; yyyy-MM-dd HH:mm:ss.SSS; yy/M/d; EEE MMM EEEE MMMM; hh:mm a; xxxx-ww-e;
        D k K; Z ZZ ZZZ; yyyy'T'HH''; S SSSSSS; G Y; bad"""
    ),
    "like": _text("%", "", "a%", "%a", "%an%", "_", "a_b", "%\\%%", "50\\%\\_%", "A%C", "%_%_"),
    "regex": _text(
        *("", "a", "a*", "(a)(n)?", "^.", ".$", r"\s+", r"\w+", r"\b", "[^a-z]", "(?i)abc|É"),
        *(
            r"(\w)\1",
            "a(?=n)",
            "(?<x>[aeiou])",
            r"\p{Lu}",
            ",|",
            "a+?",
            r"\d{2}",
            "(",
            "[[:alpha:]]",
        ),
    ),
    "replacement": _text("", "x", "$0$0", "[$1]", "${x}", r"\$", "$9", "\\"),
    "url": _text(
        *("https://user:pw@example.com:8080/a/b%20c?x=1&y=a+b&x=2&z#top", "http://example.com"),
        *("example.com/path", "mailto:a@b.c", "http://[::1]:80/?x", "http://a b/", "", "%zz"),
        *("//host/p?x=%C3%A9", "ftp://under_score.com/", "HTTP://EXAMPLE.com/?x=#"),
    ),
    "document": _text(
        *('{"a": 1, "b": [1, 2.50, "x", null], "c": {"d": true}}', "[1, 2, 3]", "[]", "{}", "null"),
        *('"text"', "1.0", "1e2", '[{"a": "é\\n"}, [4], "a", true]', '{"b": 2, "a": null}', "{bad"),
        *('{"a": "1", "a": 2}', "[1] x", ""),
    ),
    "json": _typed(
        "json",
        """{"a": 1, "b": [1, 2.5, "x", null], "c": {"d": true}}; [1, 2, 3]; []; null; "12"; 1.5;
        true; {"b": 2, "a": null}; [1, "a"]; 3000000000; "abc"; {}""",
    ),
    "path": _words("""$; $.a; $.b[1]; $.b; $.c.d; $[0]; $["a"]; $[0].a; $.missing; $[9]; a"""),
    "uuid": _typed(
        "uuid",
        """00000000-0000-0000-0000-000000000000; 12151FD2-7586-11E9-8F9E-2A86E4085A59;
        f0000000-0000-0000-0000-000000000001""",
    ),
    "integers": _cast(
        "array(integer)",
        """ARRAY[]; ARRAY[1]; ARRAY[3, 1, 2]; ARRAY[1, NULL, 1]; ARRAY[NULL]; ARRAY[1, 2];
        ARRAY[5, -7, 5, 0, 2147483647]""",
    ),
    "doubles": _cast(
        "array(double)",
        "ARRAY[]; ARRAY[1.5, -2]; ARRAY[infinity(), 1, NULL]; ARRAY[0.1, 0.1, 1e20]; ARRAY[2]",
    ),
    "texts": _cast(
        "array(varchar)", "ARRAY[]; ARRAY['']; ARRAY['b', 'a', 'B']; ARRAY['é', NULL, 'a', 'a']"
    ),
    "matrix": _cast(
        "array(array(integer))",
        "ARRAY[]; ARRAY[ARRAY[1, 2], ARRAY[], ARRAY[1, 2]]; ARRAY[NULL, ARRAY[3]]; ARRAY[ARRAY[0]]",
    ),
    "map": _cast(
        "map(varchar, integer)",
        """MAP(); MAP(ARRAY['a'], ARRAY[1]); MAP(ARRAY['b', 'a'], ARRAY[2, NULL]);
        MAP(ARRAY['a', 'b'], ARRAY[1, 2]); MAP(ARRAY['b', 'a'], ARRAY[2, 1])""",
    ),
    "row": _cast(
        "row(a integer, b varchar)", "ROW(1, 'x'); ROW(1, 'y'); ROW(2, ''); ROW(NULL, 'x')"
    ),
}

_INTEGRAL = ["tinyint", "smallint", "integer", "bigint"]
_DECIMAL = ["money", "precise", "wide", "whole", "exact"]
_NUMBER = [*_INTEGRAL, *_DECIMAL, "real", "double"]
_INSTANT = ["timestamp", "micros", "zoned"]
_SCALAR = [
    *(*_NUMBER, *_INSTANT, "boolean", "text", "short", "char", "binary", "date", "time"),
    *("days", "months", "uuid"),
]
GROUPS = {
    "integral": _INTEGRAL,
    "decimal": _DECIMAL,
    "float": ["real", "double"],
    "number": _NUMBER,
    "string": ["text", "text", "short", "char"],
    "instant": _INSTANT,
    "dated": ["date", *_INSTANT],
    "clocked": ["time", *_INSTANT],
    "interval": ["days", "months"],
    "array": ["integers", "integers", "doubles", "texts", "matrix"],
    "scalar": _SCALAR,
    "any": [*_SCALAR, "integers", "texts", "matrix", "map", "row", "json"],
    # Values that compare equal are identical, so it does not matter which one an engine keeps.
    "key": ["small", "small", "bigint", "money", "tame", "text", "char", "date", "micros"],
}

# Expressions that now and then take the place of a pool's value, so that calls nest.
NESTED = {
    "integer": ["($small * $small)", "CAST($money AS integer)", "coalesce($integer, $small)"],
    "bigint": ["length($text)", "($bigint % 1000)", "year($date)", "cardinality($array)"],
    "double": ["($tame / $tame)", "CAST($decimal AS double)", "sqrt($tame)"],
    "money": ["($money * $exact)", "($money + $small)", "round($money, 1)"],
    "text": ["($text || $needle)", "substr($text, $count)", "CAST($number AS varchar)"],
    "boolean": ["($small < $small)", "($text IS NULL)", "($text LIKE $like)"],
    "date": ["CAST($timestamp AS date)", "date_trunc('month', $date)"],
    "timestamp": ["($timestamp + $days)", "CAST($micros AS timestamp(0))"],
    "zoned": ["($zoned AT TIME ZONE 'Asia/Tokyo')", "with_timezone($timestamp, 'Europe/Paris')"],
    "integers": ["ARRAY[$small, $small]", "reverse($integers)", "sequence(1, $count)"],
    "texts": ["split($text, ',')", "ARRAY[$text, $short]"],
}
