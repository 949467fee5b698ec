-- Student's t for a two-sided 95% interval: a table, and then its Cornish–Fisher expansion.
create macro internal.t_quantile(df) as
coalesce(
    [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262][df],
    1.959964 + 2.372272 / df + 2.822499 / df ^ 2 + 2.555850 / df ^ 3
);
