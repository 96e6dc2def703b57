<?php

declare(strict_types=1);

/** @return list<int> */
function split_invoice(int $cents, int $count): array
{
    $instalments = array_fill(0, $count, intdiv($cents, $count));
    return $instalments;
}
