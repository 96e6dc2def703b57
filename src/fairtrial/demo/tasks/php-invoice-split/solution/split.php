<?php

declare(strict_types=1);

/** @return list<int> */
function split_invoice(int $cents, int $count): array
{
    if ($count < 1) {
        throw new InvalidArgumentException('an invoice needs at least one instalment');
    }
    $instalments = array_fill(0, $count, intdiv($cents, $count));
    for ($i = 0; $i < abs($cents % $count); $i++) {
        $instalments[$i] += $cents <=> 0;
    }
    return $instalments;
}
