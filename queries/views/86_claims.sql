-- The paper's claims, and from number 11 our own checks. `needs` names a row of `internal.needs`.
create view internal.claims as
select
    number, claim, unnest(diagnostics) as diagnostic, rule, threshold::double as threshold, needs, statement,
    case when number <= 10 then 'paper' else 'attnlake' end as origin
from (values
    (1, 'chaos-lowers-fiedler', ['fiedler'], 'gap', 0, 'main',
        'Chaotic inputs give less connected graphs than constant and periodic ones.'),
    (1, 'chaos-lowers-spectrum', ['eigenvalue'], 'gap', 0, 'main',
        'Chaotic inputs lower every normalized eigenvalue from k = 2 to 11.'),
    (2, 'hfer-rises-with-complexity', ['hfer', 'hfer_0.4', 'hfer_0.3', 'hfer_0.2'], 'rank correlation', 0.7, 'main',
        'The more complex the input, the more energy lies at high graph frequencies.'),
    (3, 'support-grows-with-n', ['effective_support'], 'change', 0, 'trend',
        'Energy spreads over more modes as the context grows.'),
    (3, 'support-grows-faster-with-complexity', ['effective_support'], 'rank correlation', 0.7, 'trend',
        'Energy spreads over the modes faster for more complex inputs.'),
    (4, 'families-separate-with-n', ['fiedler', 'hfer', 'effective_support'], 'log ratio', 0, 'trend',
        'Families lie further apart in a longer context.'),
    (5, 'ordering-holds-in-most-layers', ['fiedler', 'hfer', 'effective_support'], 'share of layers', 0.5, 'main',
        'The ordering of the families shows in most single layers.'),
    (6, 'baselines-share-trends', ['gini', 'positional_hfer', 'positional_support'], 'rank correlation', 0, 'main',
        'Measures that use no graph also rise with complexity.'),
    (6, 'baselines-separate-less', ['gini', 'positional_hfer', 'positional_support'], 'log ratio', 0, 'main',
        'Measures that use no graph separate the families less.'),
    (7, 'error-falls-with-context', ['error'], 'change', 0, 'forecasts',
        'The next state is predicted better from a longer context.'),
    (7, 'error-largest-for-chaos', ['error'], 'gap', 0, 'forecasts',
        'Chaotic inputs are predicted worse than constant and periodic ones.'),
    (8, 'text-lies-beyond-numbers', ['fiedler', 'hfer', 'effective_support'], 'gap', 0, 'text',
        'Text and code give less connected graphs and rougher signals than any numeric family.'),
    (9, 'hfer-falls-with-n', ['hfer'], 'change', 0, 'trend',
        'Hidden states grow smoother on the graph as the context grows.'),
    (9, 'hfer-falls-most-for-simple-inputs', ['hfer'], 'rank correlation', 0.7, 'trend',
        'Hidden states smooth out most for the simplest inputs.'),
    (10, 'long-periods-turn-up', ['fiedler'], 'gap', 0, 'turns',
        'Connectivity for periods 32 and 64 first falls, then turns up once the period has repeated.'),
    (11, 'ordering-survives-shuffling', ['fiedler'], 'gap', 0, 'shuffled',
        'The ordering remains when the states are shuffled, so it does not need their order.'),
    (11, 'ordering-survives-shuffling', ['hfer', 'effective_support'], 'rank correlation', 0.7, 'shuffled',
        'The ordering remains when the states are shuffled, so it does not need their order.'),
    (12, 'ordering-survives-centering', ['hfer', 'effective_support'], 'rank correlation', 0.7, 'centered',
        'The ordering remains when the hidden states are centred, so it does not come from their mean.'),
    (13, 'ordering-survives-uniform-graph', ['hfer', 'effective_support'], 'rank correlation', 0.7, 'uniform',
        'The ordering remains when attention is made uniform, so it does not need the attention.'),
    (14, 'ordering-survives-distinct-states', ['fiedler', 'hfer', 'effective_support'], 'gap', 0, 'shuffled',
        'With the number of distinct states held equal, a less predictable input still lies towards chaos.'),
    (15, 'ordering-survives-value-graph', ['fiedler'], 'gap', 0, 'value',
        'The ordering remains when each edge is weighted by what it carries.'),
    (15, 'ordering-survives-value-graph', ['hfer', 'effective_support'], 'rank correlation', 0.7, 'value',
        'The ordering remains when each edge is weighted by what it carries.')
) as claims (number, claim, diagnostics, rule, threshold, needs, statement);

-- What a claim is judged on: its scope of `internal.panel`, in words, and as options of `attnlake run`.
create view internal.needs as
select needs, scope, in_words, options
from (values
    ('main', 'main', 'the main families', '--family main'),
    ('trend', 'main', 'the main families at two lengths', '--family main'),
    ('forecasts', 'main', 'forecasts of the main families', '--family main --forecast 20,50,100'),
    ('text', 'text', 'text and the main families at one length', '--family main --text FOLDER'),
    ('turns', 'main', 'both periods at n = 300, 400 and one shorter, and to be judged at 500 or more', '--family main'),
    ('shuffled', 'shuffled', 'the main families and their shuffled controls', '--family main,shuffled'),
    ('centered', 'main', 'the centred variant of the main families', '--family main --graph centered'),
    ('uniform', 'main', 'the uniform variant of the main families', '--family main --graph uniform'),
    ('value', 'main', 'the value graph of the main families', '--family main --graph value')
) as needs (needs, scope, in_words, options);
