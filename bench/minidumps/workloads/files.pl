use File::Find;
use POSIX qw(strftime);

while (1) {
    find(sub {
        open my $file, "<", $_ or return;
        my @lines = sort { lc $a cmp lc $b } map { s/(\w+)/sprintf "%s%g", $1, length $1/ger } <$file>;
        eval { die strftime("%c", localtime) if @lines % 2 };
    }, grep { -d } @INC);
}
