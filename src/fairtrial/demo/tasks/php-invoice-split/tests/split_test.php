<?php

// The submission runs in a process of its own, so that it cannot end or patch the tests.
function outcome(int $cents, int $count): string
{
    $code = "require '/app/split.php'; try { echo json_encode(split_invoice($cents, $count)); }"
        . ' catch (Throwable $error) { echo get_class($error); }';
    return (string) shell_exec(escapeshellarg(PHP_BINARY) . ' -r ' . escapeshellarg($code));
}

$cases = [
    'an even split' => [900, 3, '[300,300,300]'],
    'left-over cents go first' => [1001, 3, '[334,334,333]'],
    'a credit note' => [-100, 3, '[-34,-33,-33]'],
    'no instalments' => [100, 0, 'InvalidArgumentException'],
    'a negative count' => [100, -2, 'InvalidArgumentException'],
];
$number = $failed = 0;
echo '1..', count($cases), "\n";
foreach ($cases as $name => [$cents, $count, $expected]) {
    $passed = outcome($cents, $count) === $expected;
    $failed += $passed ? 0 : 1;
    echo $passed ? 'ok ' : 'not ok ', ++$number, " - $name\n";
}
exit($failed ? 1 : 0);
