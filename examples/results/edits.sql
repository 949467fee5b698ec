-- Does an edit move the predictions more than its control does? For a lake of the study `causal`.
-- One row for each (edit, control, kind of input). Each realization gives one mean over families and layers.
with paired as (
    select
        edit, controls.control, realization, if(complexity_rank = 7, 'chaotic', 'periodic') as inputs,
        avg(edits.kl) as edit_kl, avg(controls.kl) as control_kl
    from effects as edits
    join effects as controls using (model, family, realization, n, edit, layer)
    join families using (family)
    where edits.control = 'none' and controls.control not in ('none', 'uniform')  -- That one can be smaller than its cut.
    group by all
)
select
    edit || ' / ' || control as pair, inputs, avg(edit_kl) as edit, avg(control_kl) as control,
    avg(edit_kl - control_kl) as difference,
    4.303 * stddev_samp(edit_kl - control_kl) / sqrt(3) as margin  -- Student's 95%, for three realizations.
from paired
group by pair, inputs
order by pair, inputs;
