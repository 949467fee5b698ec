-- A list in JSON, or as Python prints one, gives its texts. Anything else is one text.
create macro internal.right_answers(value) as
case
    when regexp_matches(value, '^\[\s*("|\]$$)') and json_valid(value) then from_json(value, '["varchar"]')
    when regexp_full_match(value, '\[(\s*(''(\\.|[^''\\])*''|"(\\.|[^"\\])*")\s*,?)+\s*\]')
        then [item[2:-2] for item in regexp_extract_all(value, '''(\\.|[^''\\])*''|"(\\.|[^"\\])*"')]
    else [value]
end;

-- A model that reasons aloud is graded on what follows its reasoning.
create macro internal.after_reasoning(text) as
regexp_replace(text, '(?s)^.*</think>|^\s*<think>.*', '');

-- Numbers as LaTeX and typography write them become plain: 1{,}000 is 1,000, \frac{1}{2} is 1/2, and -€5 is €-5.
create macro internal.with_plain_numbers(text) as
(text).regexp_replace('\{,\}(\d{3})|\\,(\d{3})', ',\1\2', 'g')
    .regexp_replace('(\d)(\\[dt]?frac)', '\1 \2', 'g')
    .regexp_replace('\\[dt]?frac\{(-?[\d.,]+)\}\{([\d.,]+)\}', '\1/\2', 'g')
    .regexp_replace('[−–]', '-', 'g').regexp_replace('(^|[\s\pZ(={*])-\\?(\p{Sc})(\.?\d)', '\1\2-\3', 'g')
    .regexp_replace('(^|[-\s\pZ(={*\p{Sc}])\.(\d)', '\10.\2', 'g');

-- A number's sign and decimal point become letters, so that 5 is found neither in -5 nor in 3.5. A dash, a slash or a
-- colon between digits always parts them, so that 1/2 is not 12.
create macro internal.with_whole_numbers(text) as
internal.with_plain_numbers(text)
    .regexp_replace('(\d),(\d{3})\b', '\1\2', 'g').regexp_replace('(\d),(\d{3})\b', '\1\2', 'g')
    .regexp_replace('(\d)\.0+\b', '\1', 'g').regexp_replace('(\d)\.(\d)', '\1ᐧ\2', 'g')
    .regexp_replace('((^|[\s\pZ(\[{=:,;<>≈])[*_`"''“‘\p{Sc}]*)-(\d)', '\1ᐨ\3', 'g')
    .regexp_replace('(\d)[-/:](\d)', '\1 \2', 'g').regexp_replace('(\d)[-/:](\d)', '\1 \2', 'g');

-- A text's words in lower case, each between spaces, with `gap` in the place of punctuation. In a script that has no
-- spaces, each character is a word, and so is a symbol such as € or an emoji.
create macro internal.words(text, gap) as
(' ' || internal.with_whole_numbers(lower(nfc_normalize(text))) || ' ')
    .regexp_replace('[\pP[:punct:]]', gap, 'g')
    .regexp_replace('([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Sc}\p{So}])', ' \1 ', 'g')
    .regexp_replace('[\s\pZ]+', ' ', 'g');

create macro internal.without_articles(spaced) as
[word for word in string_split(spaced, ' ') if word not in ('', 'a', 'an', 'the')];

create macro internal.exact_words(text, gap) as
coalesce(
    nullif(array_to_string(internal.without_articles(internal.words(text, gap)), ' '), ''),
    trim(internal.words(text, gap))
);

-- A hyphen after a letter, a digit, a bracket or a unit's sign is no minus sign, except in an exponent.
create macro internal.last_number(text) as
regexp_extract_all(
    internal.with_plain_numbers(text).replace('$$', '').regexp_replace('\.{2,}', ' ', 'g')
        .regexp_replace('(\d)[eE]-(\d)', '\1e~\2', 'g').regexp_replace('([\pL\d)%°]|\d\p{Sc})-', '\1 ', 'g')
        .replace('e~', 'e-'),
    '-?(\d{1,3}(,\d{3})+\b(\.\d+)?|\d+(\.\d+)?|\B\.\d+)([eE][-+]?\d+)?(/(\d{1,3}(,\d{3})+\b|\d+)(\.\d+)?)?'
).list_last().replace(',', '');

create macro internal.value_of(number) as
try_cast(split_part(number, '/', 1) as double) / coalesce(try_cast(split_part(number, '/', 2) as double), 1);

-- Doubles cannot tell long whole numbers apart.
create macro internal.is_same_number(one, other) as
coalesce(internal.value_of(one) = internal.value_of(other), false)
    and not (regexp_full_match(one, '-?[1-9]\d*') and regexp_full_match(other, '-?[1-9]\d*') and one <> other);

-- Punctuation is tried both as a space and as nothing, so that "U.S." is "US" and "Port-au-Prince" is three words.
create macro internal.is_right(rule, text, truth) as
case
    when rule = 'number' then
        case when internal.last_number(truth) is not null
            then internal.is_same_number(internal.last_number(text), internal.last_number(truth)) end
    when internal.words(truth, '') = ' ' then if(rule = 'exact', trim(text) = trim(truth), contains(text, trim(truth)))
    when rule = 'exact' then
        internal.exact_words(text, '') = internal.exact_words(truth, '')
            or internal.exact_words(text, ' ') = internal.exact_words(truth, ' ')
    else contains(internal.words(text, ''), internal.words(truth, ''))
        or contains(internal.words(text, ' '), internal.words(truth, ' '))
end;

create macro internal.squad_words(text) as
internal.without_articles(lower(text).regexp_replace('[[:punct:]]', '', 'g').regexp_replace('[\s\pZ]+', ' ', 'g'));

create macro internal.word_f1(said, wanted) as
case
    when len(said) = 0 or len(wanted) = 0 then (said = wanted)::double
    else 2 * list_sum([
        least(len([one for one in said if one = word]), len([one for one in wanted if one = word]))
        for word in list_distinct(wanted)
    ]) / (len(said) + len(wanted))
end;
