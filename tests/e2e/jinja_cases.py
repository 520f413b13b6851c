"""Small templates, each of a few constructs, that must render as in transformers."""

VARIABLES = {
    "words": ["pear", "Apple", "fig", "apple"],
    "people": [
        {"name": "b", "age": 30, "home": {"town": "Y"}},
        {"name": "A", "age": 4.5, "home": {"town": "X"}, "pet": None},
        {"name": "c", "age": 30, "home": {"town": "x"}, "pet": "cat"},
    ],
    "schema": {"type": "array", "items": {"z": 1, "a": [True, None, 1e-07, 1e16, 2.0, -3, {}, []]}},
    "odd": "  Żó\u0142w \"q\" 'p'\\ \t\x07\x7f\u00a0\u200b😀 <b>&\n",
    "code": "{{ 1 + 1 }} {% if %}",
}

WHITE_SPACE = [
    "a\n  {% if true %}\n  b\n  {% endif %}\nc\n",
    "a  {% if true %}  b  {% endif %}  \n  {{ 'c' }}  \n\n",
    "a \n {%- if true -%} \n b \n {{- 'c' -}} \n {%- endif %}\n\nd",
    "  {%+ if true +%}\nb\n  {%+ endif %}\n\t{# note #}\n  c {#- x -#}  d {#+ y +#}\ne{#-#} f",
    "{% if true %}\n  {% if true %}x{% endif %}{{ 'y' }}  {% endif %}\r\nline\rend\r\n",
    "a\n  {% raw %}\n{{ x }} {% if %}\n  {% endraw %}\nb {%- raw -%} {# #} {%- endraw -%} c",
    "{ {{ {'a': {'b': 1}} }} } %} #} {{ '}}' }}{{ \"%}\" }}{",
]

STATEMENTS = [
    "{% for w in words %}{{ loop.index }}{{ loop.index0 }}{{ loop.revindex }}{{ loop.revindex0 }}{{ loop.first }}"
    "{{ loop.last }}{{ loop.length }}[{{ loop.previtem }}|{{ loop['nextitem'] }}]{{ loop.cycle('a', 'b') }}"
    "{{ loop.depth }}{% endfor %}",
    "{% for w in words if w != 'fig' %}{{ loop.index }}/{{ loop.length }}{% else %}none{% endfor %}"
    "{% for w in missing %}x{% else %}none{% endfor %}{% for w in words %}{% break %}{% else %}broke{% endfor %}",
    "{% for i in range(9) %}{% if i is even %}{% continue %}{% elif i > 5 %}{% break %}{% else %}{{ i }}{% endif %}"
    "{% for j in 'ab' %}{{ j }}{% break %}{% endfor %}{% endfor %}",
    "{% set x = 1 %}{% for w in words %}{{ x }}{% set x = x + 1 %}{{ x }}{% endfor %}{{ x }}"
    "{% if true %}{% set y = 2 %}{% endif %}{{ y }}{% for w in words %}{{ z }}{% set z = w %}{% endfor %}{{ w }}",
    "{% set ns = namespace({'a': 1}, n=0, s='') %}{% for w in words %}{% set ns.n = ns.n + 1 %}"
    "{% set ns.s = ns.s ~ w %}{% endfor %}{{ ns.a }}{{ ns.n }}{{ ns['s'] }}{{ ns.other is defined }}",
    "{% set a, b = 1, 2 %}{% for (k, v), n in [(('x', 1), 2)] %}{{ k }}{{ v }}{{ n }}{% endfor %}{{ a }}{{ b }}"
    "{% for k, v in schema.items() %}{{ k }}{% endfor %}{% for k in schema %}{{ k }}{% endfor %}",
    "{% set t | upper | trim %} a{{ 1 }}{% set inner = 1 %} {% endset %}{{ t }}{{ inner }}"
    "{% filter replace('a', 'b') | title %}a man{% endfilter %}{% with a = 1, b = 2 %}{{ a + b }}{% endwith %}{{ a }}",
    "{% macro f(a, b=a ~ '!', c=none) %}{{ a }}{{ b }}{{ c }}{{ late }}{{ w }}{% endmacro %}{% set late = 'L' %}"
    "{% for w in 'x' %}{{ f(1) }}{{ f(1, c=3) | length }}{{ f(b=2) }}{{ f(*[4, 5], **{'c': 6}) }}{% endfor %}",
    "{% macro down(n) %}{{ n }}{{ down(n - 1) if n }}{% endmacro %}{{ down(30) }}"
    "{% macro rest(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ rest(1, 2, k=3) }}"
    "{% macro box() %}[{{ caller(2) }}]{% endmacro %}{% call(n) box() %}{{ n * 2 }}{% endcall %}",
    "a{% generation %}{% set g = 1 %}b{% endgeneration %}{{ g }}{{ code }}{{ code | trim ~ '' }}",
    "{% if false %}{{ 1 | no_such_filter }}{{ 1 is no_such_test }}{% endif %}{{ strftime_now('%Y') | length }}",
]

EXPRESSIONS = """
1 + 2 * 3 - 4, 7 / 2, 7 // -2, -7 % 3, 2 ** 10, 2 ** -1, 2 ** 3 ** 2, -2 ** 2, 7.5 // 2, -7.5 % 2, 1_000, 1e3, +1
0.1 + 0.2, 1e22, 1.5e-5, 100000.0, true + 1, 'ab' * 2, 2 * [1], [1] + [2], (1,) + (2,), (), 1 ~ none ~ missing
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0 == true, 'a' < 'b', [1, 2] <= [1, 3], [1] == (1,), {'a': 1, 'b': 2} == {'b': 2, 'a': 1}
'a' in 'cat', 'fig' not in words, 'type' in schema, 1 in missing, not 1 in [1], none == missing, missing == other
0 or 'x', '' and 1, [] or {} or none, 1 if false, 1 if 0 else 2 if 0 else 3, not none, (1 if false) is defined
'a' 'b'
'x\\n\\t\\\\\\'\\x41\\u00e9\\U0001F600\\101', "it's", 'a' + ' b ' | trim + 'c', -1 | abs, words | length - 1
words[0], words[-1], words[9], words.1, people.0.home.town, odd[2], odd[-5], schema['nope'], none.x, words['x']
words[1:], words[:-1], words[::-1], words[3:0:-2], words[-9:9], words[5:], odd[2:6], odd[::-1], odd[5:2], odd[::3]
schema.items is callable, schema['items'], people[0]['items'] is defined, people[0].get('pet'), schema.get('x', 1)
schema.keys() | list, people[0].values() | list, schema.items() | list, words.index('fig'), words.count('fig')
odd, people, schema, dict(a=1, b=[odd]), dict([('k', 2)], j=3), {1: 2, 1.0: 3}, range(5, 0, -2) | list
odd.strip(), odd.lstrip(), odd.rstrip('\\n&>'), odd.strip(' Ż\\n'), odd.split(), odd.split(' '), odd.split(none, 1)
odd.rsplit(' ', 2), odd.rsplit(none, 1), ''.split(), ''.split(',')
'a\\r\\nb\\n\\nc'.splitlines(), 'a\\nb'.splitlines(true)
odd.startswith(' '), odd.endswith(('x', '\\n')), 'abc'.startswith('b', 1), odd.find('w'), odd.rfind(' '), odd.find('#')
odd.count(' '), odd.index('q', 3), odd.replace(' ', '_', 2), 'aé'.replace('', '-'), '-'.join(words), odd.upper()
odd.lower(), "o'neil mc-x".title(), 'éCOLE x'.capitalize()
'straße'.upper(), 'a=b=c'.partition('='), 'a'.rpartition('=')
'abc'.removeprefix('a'), 'abc'.removesuffix('x'), 'é'.ljust(3, '.'), 'é'.rjust(3), 'ab'.center(5, '*'), '-5'.zfill(4)
'12'.isdigit(), ''.isdigit(), 'aé'.isalpha(), 'a1'.isalnum(), ' \\n'.isspace(), 'A1'.isupper(), 'aB'.islower()
'{} {n} {{}}'.format(1, n=[2]), '{1!r}{0:>5}{2:.2f}{2:03d}'.format('a', 'b', 3)
'%s %5s|%-3d|%05.1f %% %r' % (1, 'a', 2, 3.14159, 'x')
'%(a)s' % {'a': 1}, '%d' % 2.9, '%s and %s' | format('a', none), '%s' % [1]
schema | tojson, odd | tojson, odd | tojson(ensure_ascii=true), schema | tojson(indent=2), {1: 2, none: (3,)} | tojson
schema | tojson(separators=(',', ':'), sort_keys=true)
[1] | tojson(indent='\\t'), none | tojson, [[]] | tojson(indent=0)
missing | default('d'), none | default('d'), '' | d('d', true)
schema | string, none | string, missing | string, 1 | trim
odd | trim, 'xax' | trim('x'), odd | upper, odd | lower
"o'neil (mc-x)" | title, 'aB c' | capitalize, 1.5 | replace('.', ',')
(odd | e) ~ '', (odd | safe) ~ '', 'a\\n\\nb\\n' | indent
'a\\n\\nb' | indent('> ', true, true), 'a' | center(4), odd | wordcount
'one two three four' | truncate(9, leeway=0), 'one two three four' | truncate(9, true, '~', 0), 'short' | truncate(4)
'12' | int, ' 1.9 ' | int, 'x' | int(7), 'ff' | int(base=16)
-2.7 | int, none | int, '1e2' | float, 'x' | float, 2 | float
2.675 | round(2), 2.5 | round, 7 | round, 1250 | round(-2), 2.11 | round(1, 'ceil'), -2.5 | abs, schema | attr('type')
odd | length, schema | count, missing | length, 'ab' | list, schema | list, words | first, 'ab' | last, [] | first
words | reverse | list, 'ab' | reverse, words | join(', '), people | join('+', attribute='age'), schema | items | list
words | sort, words | sort(reverse=true), words | sort(case_sensitive=true), people | sort(attribute='age,name') | list
{'b': 1, 'A': 2, 'a': 0} | dictsort, {'b': 1, 'A': 2} | dictsort(by='value', reverse=true), missing | items | list
words | unique | list, [1, 1.0, true, '1'] | unique | list, words | min, words | max, people | max(attribute='age')
[1, 2.5] | sum, people | sum(attribute='age', start=1), words | batch(3) | list, words | batch(3, '-') | list
words | map('upper') | list, words | map('replace', 'p', '') | join, people | map(attribute='home.town') | list
people | map(attribute='pet', default='-') | list, [0, 1, ''] | select | list, range(5) | reject('odd') | list
people | selectattr('age', 'equalto', 30) | map(attribute='name') | list, people | rejectattr('pet') | list | length
people | selectattr('pet', 'defined') | list | length
words | select('in', ['fig']) | list, [1, 5] | select('>', 2) | list
'yes' if [] | select else 'no', none | selectattr('a') | list, [] | select is sequence, [] | select is iterable
1 is number, true is number, true is integer, 1.0 is float, 1 is boolean, 1 is true, false is false, none is none
'a' is string, 'a' is iterable, 'a' is sequence, schema is mapping, schema is sequence, 1 is iterable, none is iterable
missing is undefined, missing is iterable, missing is sequence
missing is mapping, missing is not none, range is callable
9 is divisibleby 3, 9 is divisibleby(2), -3 is odd, 0 is sameas false, none is sameas none, 'A' is upper, 1 is in [1]
2 is gt 1 and 2 is le 2, 1 is ne 1 or 1 is eq 1, 1 is lt(0), tools is none, documents is none, add_generation_prompt
"""

# `m` is Markup. A list prints which of its items are.
MARKUP = """
m, m + odd, odd + m, m + m, m ~ odd, m * 2, 2 * m, m * 0, m | e, odd | e | e, m | forceescape, 1 | safe, none | e
m is escaped, odd is escaped, m is string, m == m ~ '', [m, m ~ ''] | unique | list, {m: 1}[m ~ ''], m | tojson
m[0], m[1:], m[::2], m | list, m | first, m | last, m | reverse, m | string, m | default('x'), missing | safe
m | trim, m | trim('<'), m | upper, m | lower, m | capitalize, m | title, m | center(20), m | replace('a', '<')
[m, odd] | join(m), m.join([odd, m, 1]), '<'.join([m, m]), m.replace('a', '<'), m.replace('<', m), odd.replace('q', m)
m.strip('<'), m.split(), m.rsplit('<', 1), m.splitlines(), m.partition('&'), m.rpartition('x'), odd.partition('q' | e)
m.title(), m.upper(), m.ljust(20), m.zfill(20), m.removeprefix('<'), m.removesuffix('x'), m.find('<'), '<' in m
('%s %r %5s %d' | safe) % ('<', '<', '>', 2), ('%(a)s' | safe) % {'a': m}, '%s<' % m, '%s %r' | safe | format([odd], m)
('{} {} {!r} {!s} {:>3}' | safe).format(odd, m, '<', m, '<'), '{}{}'.format(m, '<')
m | indent('>', true), m | indent(2, blank=true), 'a<\\n<' | indent(m), 'a<\\n\\n<' | indent(m, true, true)
m | truncate(4, true, '<', 0), m | truncate(6, end='<', leeway=0), odd | truncate(20, true, m, 0), m | truncate(99)
"""
MARKUP_START = "{% set m = '<a> & b\\n\\n\"c' | safe %}"

TEMPLATES = [*WHITE_SPACE, *STATEMENTS, *(f"{{{{ [{line}] }}}}" for line in EXPRESSIONS.strip().split("\n"))]
TEMPLATES += [f"{MARKUP_START}{{{{ [{line}] }}}}" for line in MARKUP.strip().split("\n")]
TEMPLATES.append(MARKUP_START + "{% macro f() %}{{ m }}{% endmacro %}{% set b %}{{ m }}{% endset %}{{ [f(), b] }}")

# transformers refuses these too.
FAULTY = [
    "{{ missing.x }}",
    "{{ missing + 'a' }}",
    "{{ 'a' + 1 }}",
    "{{ 'a' + none }}",
    "{{ 'a' | safe + 1 }}",
    "{{ ('{:>3}' | safe).format('a' | safe) }}",
    "{{ 1 in 'a' }}",
    "{{ 1 < 'a' }}",
    "{{ 1 // 0 }}",
    "{{ missing | tojson }}",
    "{{ words | select | tojson }}",
    "{{ none | length }}",
    "{% for x in none %}{% endfor %}",
    "{% set a, b = words %}",
    "{% set schema.x = 1 %}",
    "{{ words.append(1) }}",
    "{{ schema.update({}) }}",
    "{{ ''.__class__.__mro__ }}",
    "{{ range(100001) }}",
    "{{ words | join(1, 2, 3) }}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}",
    "{% macro f(a) %}{% endmacro %}{{ f(b=2) }}",
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "{% include 'other' %}",
    "{% break %}",
    "{% if true %}",
    "{% endif %}",
    "{{ 1 +  }}",
    "{{ 'a }}",
    "{# a",
    "{{ 1 | no_such_filter }}",
    "{{ raise_exception('no') }}",
]
